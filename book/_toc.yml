# A page is notebooks/NAME.py if that exists, and book/NAME.md otherwise.
format: jb-book
root: index
parts:
  - caption: The paper
    chapters:
      - file: problem
      - file: methods
      - file: toys
      - file: full_data
      - file: low_data
      - file: tuning
      - file: discussion
  - caption: Beyond the paper
    chapters:
      - file: beyond_scale
      - file: beyond_wins
      - file: beyond_tuning
      - file: beyond_detectors
      - file: beyond_flips
      - file: beyond_pretraining
      - file: beyond_choice
  - caption: Guide
    chapters:
      - file: first_choice
      - file: guide/reproducing
      - file: guide/reexecuting
      - file: guide/sharing
      - file: guide/own_model
      - file: guide/networks
      - file: guide/hugging_face
      - file: guide/deploying
      - file: own_detector
      - file: guide/kept
      - file: guide/own_study
      - file: guide/cluster
      - file: guide/speed
      - file: guide/files
      - file: guide/api
      - file: guide/architecture
  - caption: Appendices
    chapters:
      - file: setup
      - file: hyperparameters
      - file: toy_generation
      - file: pod_schemes
      - file: subset
      - file: finetuning
      - file: accuracy
      - file: full_results
      - file: full_vs_low
      - file: training_length
      - file: other_papers
      - file: list_of_items
      - file: errata
      - file: what_was_run
      - file: verdicts
      - file: bibliography
