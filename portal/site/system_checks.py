"""Runs Django's system checks, and words their advice for an operator who only sets environment variables."""

from django.core import checks

_HTTPS = "Set REPLAYPROOF_PUBLIC_URL to the https:// address of the TLS proxy."
_ADVICE = {
    "security.W004": f"Browsers are not told to insist on HTTPS. {_HTTPS}",
    "security.W009": "The secret key is weak. Set REPLAYPROOF_SECRET_KEY to 50 or more random characters.",
    "security.W012": f"The session cookie may travel in plain HTTP. {_HTTPS}",
    "security.W016": f"The CSRF cookie may travel in plain HTTP. {_HTTPS}",
}


def run_system_checks(deploy: bool) -> tuple[list[dict[str, str]], list[str]]:
    """The warnings and errors, and the ids of those that the settings silence."""
    found = [
        each
        for each in checks.run_checks(include_deployment_checks=deploy)
        if each.is_serious(checks.WARNING)
    ]
    warnings = [
        {"id": str(each.id), "message": _ADVICE.get(str(each.id), each.msg)}
        for each in found
        if not each.is_silenced()
    ]
    return sorted(warnings, key=str), sorted(str(each.id) for each in found if each.is_silenced())
