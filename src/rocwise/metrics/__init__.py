"""The metrics, and the ranking that they share. NumPy only: no files and no class names.

Each metric gives its values and each row's influence on them. `registry` lists the metrics, and
`engine` measures them. AUCs form a K × K table. Entry [A, B] is "A vs B": the rows of A and B, with
A positive, scored by A's column. The diagonal entry [A, A] is "A vs rest". Row A of the table
therefore needs only column A, ranked once. An undefined value is NaN.
"""
