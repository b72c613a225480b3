import os

from django.core.exceptions import ImproperlyConfigured


def whole_number(variable: str, default: int) -> int:
    given = os.environ.get(variable, "").strip() or str(default)
    if not given.isdecimal() or not 1 <= int(given) <= 86_400:
        raise ImproperlyConfigured(
            f"{variable} must be a whole number from 1 to 86400. Unset it for {default}."
        )
    return int(given)
