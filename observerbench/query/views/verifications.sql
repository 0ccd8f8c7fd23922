select * from _verifications
