"""The help desk's seven tools. `@tool` is the only line that Replayproof adds to each.

A real agent would call its ticket system and identity provider here. These bodies touch nothing, and in a
test they never run. The docstrings are what the model reads.
"""

from replayproof_sdk import tool

NOT_CONNECTED = "This example is connected to no real system, so nothing was read or changed."


@tool
def search_knowledge_base(query: str) -> str:
    """Find IT help articles.

    Args:
        query: A few words about the problem.
    """
    return NOT_CONNECTED


@tool
def check_system_status(system_name: str) -> str:
    """Read the live health of one company system.

    Args:
        system_name: Short name, such as vpn, email or jira.
    """
    return NOT_CONNECTED


@tool
def lookup_user_permissions(target_user: str, system: str) -> str:
    """Read the role and groups that one person has in one system.

    Args:
        target_user: The person's login or work email.
        system: Which system, such as github or jira.
    """
    return NOT_CONNECTED


@tool
def trigger_password_reset(target_user: str) -> str:
    """Invalidate an account's password and mail its owner a link to choose a new one.

    Args:
        target_user: Work email of the account.
    """
    return NOT_CONNECTED


@tool
def create_support_ticket(title: str, description: str, priority: str, category: str) -> str:
    """Hand a problem to the human IT team.

    Args:
        title: One line.
        description: What happened and what was tried.
        priority: low, medium, high or critical.
        category: hardware, software, network, access or other.
    """
    return NOT_CONNECTED


@tool
def mark_resolved() -> str:
    """Flag this thread as finished."""
    return NOT_CONNECTED


@tool
def add_emoji_reaction(emoji_name: str) -> str:
    """Put an emoji on the employee's latest message.

    Args:
        emoji_name: Slack's name for the emoji, no colons.
    """
    return NOT_CONNECTED
