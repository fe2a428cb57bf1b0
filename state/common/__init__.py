"""Small helpers that know nothing of Wakeful's tables."""
