"""The type of an email address in arguments. It needs Django, which `registry/arguments.py` must not."""

from typing import Annotated

from django.core.exceptions import ValidationError as DjangoValidationError
from django.core.validators import validate_email
from pydantic import AfterValidator, StringConstraints


def _valid_email(text: str) -> str:
    try:
        validate_email(text)
    except DjangoValidationError:
        raise ValueError("Give an email address, such as ana@example.com.") from None
    return text


Email = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True, max_length=254), AfterValidator(_valid_email)
]
