"""How a supervised fit holds rows out to make its choices, and the scores on those rows."""
