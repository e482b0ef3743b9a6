"""Charts that estimators and reports share. Importing these modules loads Matplotlib."""
