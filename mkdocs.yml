site_name: mmhcl
site_dir: build/site
theme: {name: readthedocs, highlightjs: false}
hooks: [studies/site_hooks.py]
strict: true
validation: {anchors: warn}
nav:
  - index.md
  - For users:
      [guide.md, estimates.md, profile.md, labels.md, groups.md, remember.md, report.md,
       evaluate.md, inputs.md, models.md, deploy.md, running.md, speed.md, default.md,
       prior.md]
  - For researchers:
      [configs.md, methods.md, teachers.md, leaderboard.md, bank.md, tasks.md, benchmarks.md,
       development.md]
  - Reference: [reference/commands.md, reference/functions.md, reference/classes.md]
  - CHANGELOG.md
not_in_nav: results/*
