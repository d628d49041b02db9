"""Arrays in, arrays out: what is wrong with a data set's labels and images."""
