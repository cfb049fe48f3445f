"""What stands between plugins and the parts of the standard library that cannot be offered as they are."""
