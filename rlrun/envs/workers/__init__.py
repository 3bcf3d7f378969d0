"""Steps lanes in other processes."""
