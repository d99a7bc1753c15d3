"""What earlier releases stored, in the form that today's code reads. No other module knows the old forms."""
