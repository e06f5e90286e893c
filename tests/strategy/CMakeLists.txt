partita_test(strategy_test GLOB */*_test.cc LINK partita_formats ZLIB::ZLIB)
