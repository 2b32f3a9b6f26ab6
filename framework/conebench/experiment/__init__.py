"""Systems, the plan and the stages of a trial. This package uses neither NMF, Ray nor MLflow."""
