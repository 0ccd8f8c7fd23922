"""Re-executing episodes: seeking, verifying, resuming, branching and the doctor."""
