"""Calendar frequencies, such as month ends or business days, whose steps are not a fixed gap apart."""
