"""The radix sorts: Onesweep, a portable upsweep and downsweep, and one for CPUs."""
