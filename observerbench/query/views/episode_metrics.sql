select * from _episode_metrics
