"""The result, its checks, merging, comparison and exports."""
