from jaxlm.cli.main import main

raise SystemExit(main())
