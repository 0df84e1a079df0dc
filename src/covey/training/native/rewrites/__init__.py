"""Operations in terms of simpler ones, written in torch. `table` lists them all."""
