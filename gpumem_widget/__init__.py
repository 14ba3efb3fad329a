"""The inside of gpumem. Private: import `gpumem` instead."""
