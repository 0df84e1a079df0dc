"""What clients may tell the server about their data: values that merge by addition."""
