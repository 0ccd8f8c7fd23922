select * rename (subject as episode_id) from _scored_estimates
