# Normal points around a centre for each class, with the features x and y.
kind: clouds
classes: [apple, banana, orange]
x: [10, 1, 10]
y: [1, 5, 10]
deviation: 3.5
rows_per_class: 500
seed: 0
