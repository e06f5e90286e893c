partita_test(schedules_test LINK partita_base)
