"""The one loop that drives stages and tools, and the engines that write its turns."""
