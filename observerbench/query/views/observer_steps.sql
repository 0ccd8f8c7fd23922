select * from _observer_steps
