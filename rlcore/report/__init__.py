"""A run as HTML that needs no server: a report to send to someone, and its summary in a notebook."""
