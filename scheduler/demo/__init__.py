"""`wakeful demo`: three agents, the real daemon and a real model."""
