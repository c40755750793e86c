"""The engines that fit and assess a lens."""
