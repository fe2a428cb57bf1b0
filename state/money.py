"""Dollars as people read them. Apart from `values`, whose imports would slow `wakeful --help`."""


def money(usd: float) -> str:
    if 0 < usd < 0.00005:
        return "<$0.0001"
    return f"${usd:,.2f}" if usd >= 0.1 or usd == round(usd, 2) else f"${usd:.4f}"
