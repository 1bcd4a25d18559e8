from wavescale.jobs.cli import main

raise SystemExit(main())
