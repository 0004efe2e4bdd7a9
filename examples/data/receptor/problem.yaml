# A receptor that a ligand switches on, and that its own inhibitor switches off. The data are synthetic: they come from
# the nominal values, with random noise.
format_version: 1
parameter_file: parameters.tsv
problems:
- sbml_files: [model.xml]
  condition_files: [conditions.tsv]
  observable_files: [observables.tsv]
  measurement_files: [measurements.tsv]
