"""People: their accounts, their roles in projects, and how they first get in.

django-allauth handles passwords, second factors and single sign-on. Signup is closed, and the portal sends no
mail. An account comes from the server's operator (`portal/core/operator_commands.py`) or from an invitation
link that an admin passes on. A link does not prove that its user owns the address, so `verification.py`
confines such an account to the project that invited it.
"""
