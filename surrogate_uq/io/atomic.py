"""Moved to surrogate_uq.atomic."""

from surrogate_uq.atomic import replacing as replacing
