"""What it takes to open the files that earlier releases stored, and to mean what they meant."""
