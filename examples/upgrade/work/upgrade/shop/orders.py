from datetime import datetime


def placed_at() -> datetime:
    return datetime.utcnow()
