partita_test(base_test GLOB */*_test.cc LINK partita_base ZLIB::ZLIB)
