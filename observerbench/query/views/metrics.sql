select * from _metrics
