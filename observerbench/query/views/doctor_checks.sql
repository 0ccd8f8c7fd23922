select * from _doctor_checks
