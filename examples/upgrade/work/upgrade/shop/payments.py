from datetime import datetime


def paid_at(timestamp: float) -> datetime:
    return datetime.utcfromtimestamp(timestamp)
