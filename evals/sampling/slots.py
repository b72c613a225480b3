"""The sampler acts once in each slot. Slots lie on the clock, so every machine agrees on them."""

from datetime import UTC, datetime, timedelta

from django.conf import settings


def slot_of(time: datetime) -> datetime:
    seconds = settings.SAMPLER_SLOT_SECONDS
    return datetime.fromtimestamp(time.timestamp() // seconds * seconds, UTC)


def slot_after(time: datetime) -> datetime:
    return slot_of(time) + timedelta(seconds=settings.SAMPLER_SLOT_SECONDS)
