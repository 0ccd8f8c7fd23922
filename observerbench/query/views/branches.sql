select * from _branches
