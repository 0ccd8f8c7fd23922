select * from _predictions
