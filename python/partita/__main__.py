from partita._command import main

main()
