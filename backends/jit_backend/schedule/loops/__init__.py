"""The loop order and the vectors of a kernel that no template suits."""
