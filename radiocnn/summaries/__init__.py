"""What is kept of a map: named blocks of features over named input channels. A block is one file."""
