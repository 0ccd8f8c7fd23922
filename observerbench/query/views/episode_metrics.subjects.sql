select run_id, subject as episode_id, unnest(metrics) as metric, unnest("values") as value from _scored_episodes
