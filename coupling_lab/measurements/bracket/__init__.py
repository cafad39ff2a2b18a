"""The interval behind `coupling_distance`: dual witnesses below, transport on couplings above."""
