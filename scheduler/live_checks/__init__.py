"""`wakeful check --live`: one tiny real request to each service that the home depends on."""
