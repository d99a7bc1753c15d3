"""What gnnops is compared with."""
