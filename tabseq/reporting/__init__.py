"""Reports on logs and models: `summaries` computes the tables, and `page` renders them."""
