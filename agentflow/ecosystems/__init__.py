"""What is known of each language and its tools, one file for each."""
